const fs = require("fs");

const page = fs.readFileSync("index.html", "utf8").replaceAll("TITLE", process.argv[2]);
fs.mkdirSync("dist", { recursive: true });
fs.writeFileSync("dist/index.html", page);
