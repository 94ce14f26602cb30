"""The limits that keep one client from taking all of a broker's time, bandwidth or memory."""
