"""Back ends that execute a sweep's runs: local processes, Ray and Slurm."""
