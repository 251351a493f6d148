from slurmbench._cli import main

main()
