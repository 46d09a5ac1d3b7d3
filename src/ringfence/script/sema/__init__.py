"""Sema, a Lisp: read, analysed and compiled to Python syntax trees."""
