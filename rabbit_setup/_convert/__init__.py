"""`export` and `convert`.

A broker or another tool's file is read into an `Inventory`, which is then written as topology files.
"""
