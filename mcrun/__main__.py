from mcrun.cli.main import main

main()
