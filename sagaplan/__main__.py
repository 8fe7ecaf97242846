from sagaplan.cli import main

main()
