"""From stored rows, arrays and audits to findings, figures and pages. Nothing here touches a model."""
