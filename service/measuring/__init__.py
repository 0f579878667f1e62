"""Measuring a result on the user's own device: the kit that the device gets, and running one natively."""
