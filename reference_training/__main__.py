"""`python -m reference_training`, the same as `multiceleba train`."""

from multiceleba.train import main

if __name__ == "__main__":
    main()
