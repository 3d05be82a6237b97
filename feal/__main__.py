from feal.cli import main

main()
