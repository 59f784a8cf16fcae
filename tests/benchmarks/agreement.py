"""How often a student gives its teacher's label: agreement.py STUDENT TEACHER IMAGES"""

import sys
from pathlib import Path

from foveate import api
from foveate.edge.images import find_files, read_image

student, teacher = map(api.load_any, sys.argv[1:3])
images = map(read_image, find_files(Path(sys.argv[3])))
same = [student.classify(image).label == teacher.classify(image).label for image in images]
print(f"{100 * sum(same) / len(same):.1f}% of {len(same)} images")
