"""How much a score depends on the sensitive column."""
