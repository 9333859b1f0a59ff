"""Puts a file into the container `models`. Usage: azure_upload.py URL KEY FILE NAME"""

import sys
from pathlib import Path

from azure.storage.blob import ContainerClient

url, key, file, name = sys.argv[1:]
container = ContainerClient(url, "models", {"account_name": "weir", "account_key": key})
container.create_container()
container.upload_blob(name, Path(file).read_bytes())
