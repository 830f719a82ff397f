"""History by id: what is saved, how it is found again, and what the client is told. `keeper.py` has the steps."""
