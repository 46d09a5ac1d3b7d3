"""What every script language shares: rights, natives, limits, the journal and effects."""
