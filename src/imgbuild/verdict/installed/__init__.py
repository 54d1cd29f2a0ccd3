"""The verdicts on a tree of installed files, such as an image or an environment."""
