from fewpoint.cli import main

main()
