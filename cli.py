"""The command line, from a checkout. The installed `datamodules` command is the same."""

from datamodules.commands.main import main

if __name__ == "__main__":
    main()
