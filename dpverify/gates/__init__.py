"""The gates declared under [tool.dpverify]."""
