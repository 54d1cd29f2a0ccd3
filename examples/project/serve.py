import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from safetensors.torch import load_file
from shift import shift

device = "cuda" if torch.cuda.is_available() else "cpu"
answer = shift(load_file("weights.safetensors", device)["weights"]).tolist()
assert answer == [1, 2, 3], answer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{answer} on the {device}\n".encode())


if "--once" in sys.argv:
    print(answer)
else:
    HTTPServer(("", 8000), Handler).serve_forever()
