from bevserve.tools.main import main

main()
