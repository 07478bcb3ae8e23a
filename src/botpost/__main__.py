from botpost.cli import main

main()
