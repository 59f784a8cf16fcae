"""What is known of a board, and whether a bundle suits it."""

import shlex

import msgspec

from foveate.edge.errors import FoveateError

OLDEST_JETSON_LINUX = (36, 4)


class Facts(msgspec.Struct):
    board: str
    target: str
    machine: str
    python: list[int]
    glibc: int  # its minor version
    jetson_linux: tuple[int, int] | None
    modules: list[str]  # of numpy, cv2, picamera2 and tensorrt: those that the system has
    prefix: str
    user: str = "root"
    has_systemd: bool = True
    has_unit: bool = False
    is_set_up: bool = False
    is_deployed: bool = False
    objects: list[str] = []
    runtimes: list[str] = []

    def check_supported(self) -> None:
        if self.machine not in ("aarch64", "x86_64"):
            raise FoveateError(f"The board's system is {self.machine}. Install the 64-bit one.")
        if self.jetson_linux and self.jetson_linux < OLDEST_JETSON_LINUX:
            raise FoveateError(
                "It has Jetson Linux {}.{}; JetPack 6.1 (36.4) or later is needed.".format(
                    *self.jetson_linux
                )
            )

    def check_suits(self, target: str, name: str) -> None:
        is_other_arm = (self.target, self.machine, target) == ("cpu", "aarch64", "pi")
        if target != self.target and not is_other_arm:
            checkpoint = name if name in ("default", "common") else "CHECKPOINT"
            out = shlex.quote(f"{name.rstrip('/').removesuffix('.bundle')}-{self.target}.bundle")
            raise FoveateError(
                f"{name} is for `{target}`, and this is a {self.board}. Make the right one with: "
                f"foveate quantize {checkpoint} --target {self.target} --data PHOTOS --out {out}"
            )
