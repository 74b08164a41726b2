"""The SQL that analysts and their tools write, in families that are counted apart."""
