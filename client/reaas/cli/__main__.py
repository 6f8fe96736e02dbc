from reaas.cli import main

main()
