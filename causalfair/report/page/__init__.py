"""A document as a page that needs no other file, for a screen of any size and for paper."""
