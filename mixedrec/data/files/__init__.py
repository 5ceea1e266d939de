"""Reading files. Each format yields a `Sheet` of cells, and one set of rules turns those into columns."""

from mixedrec.data.files.read import read_ratings, read_titles, read_to_extend

__all__ = ["read_ratings", "read_titles", "read_to_extend"]
