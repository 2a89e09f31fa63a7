from costbook.cli.main import main

main()
