"""The files of saved models, as plain trees. Nothing here knows a results class."""
