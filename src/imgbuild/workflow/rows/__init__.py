"""Each kind of row gives an unsealed image. pipeline.py then treats them all alike."""
