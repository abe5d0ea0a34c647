"""What the steps that train and judge language models draw on."""
