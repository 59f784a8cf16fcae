from foveate.cli.app import main

main()
