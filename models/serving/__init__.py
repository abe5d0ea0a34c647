"""What a registered model runs. These scripts do not import Headwater."""
