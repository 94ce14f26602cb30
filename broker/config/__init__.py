"""A broker's properties: how they are declared, checked and described."""
