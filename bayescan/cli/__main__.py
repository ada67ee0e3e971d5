from bayescan.cli import main

main()
