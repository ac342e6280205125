"""One module for each page. A handler takes a `Visit`, runs on a thread, and gives a reply."""
