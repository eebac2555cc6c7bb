from uda_bench.cli import main

main()
