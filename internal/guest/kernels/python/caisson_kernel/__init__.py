"""The Python kernel. It is a package so that its modules never shadow those of the user."""
