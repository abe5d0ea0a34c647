"""What a registered model runs. It needs no Headwater: packaging writes out any import of ours."""
