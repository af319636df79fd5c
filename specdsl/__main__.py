from specdsl.cli.main import main

main()
