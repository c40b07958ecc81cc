"""All that a registered model carries.

Each model holds a copy of this package under another name, so imports here are relative,
and neither Lightning nor the rest of the project is used.
"""
