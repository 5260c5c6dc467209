from lmssn.cli import main

main()
