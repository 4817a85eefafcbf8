- id: cutline-alt
  name: pictures have alt text
  description: Lists the pictures without alt text in HTML and Markdown. It loads no model.
  entry: cutline alt --check
  language: python
  files: (?i)\.(html?|xhtml|md|markdown|mdown|mkd)$
  require_serial: true
