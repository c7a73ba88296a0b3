"""All that a method keeps in its attributes, as plain data and back again. Nothing is pickled."""
