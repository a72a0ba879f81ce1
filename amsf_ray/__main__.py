from amsf_ray.cli.app import main

main()
