"""Starts the Python kernel or, with --script, runs one program the way `caisson run` does."""

import sys


def main() -> None:
    if sys.hexversion < 0x03090000:
        sys.exit("Caisson needs Python 3.9 or newer for this, and python3 is " + sys.version.split()[0])
    # Each mode imports only its own half: these sources are compiled at every start.
    if sys.argv[1:2] == ["--script"]:
        from caisson_kernel import script

        del sys.path[0]
        script.run(sys.argv[2:])
    else:
        from caisson_kernel import kernel

        del sys.path[0]
        kernel.serve()


if __name__ == "__main__":
    main()
