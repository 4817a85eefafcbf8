// Not a module, since a browser runs none in a page that was opened as a file.

if (location.protocol === "file:") document.getElementById("from-a-file").hidden = false;
