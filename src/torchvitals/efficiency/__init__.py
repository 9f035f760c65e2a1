"""How much of the device's arithmetic a job uses: FLOPs, the peak, and their ratio."""
