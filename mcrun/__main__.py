import sys


def main() -> None:
    try:
        from mcrun.cli.main import main

        main()
    except KeyboardInterrupt:  # while the command line was still loading
        sys.exit(130)


if __name__ == "__main__":
    main()
