"""The trans-dimensional random field."""
