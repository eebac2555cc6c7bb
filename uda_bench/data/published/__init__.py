"""The public datasets: their specifications, download and discovery."""
