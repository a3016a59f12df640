/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/common/script.h"

void script_write(struct writer *out, const char *modules)
{
	writer_text(out, "\"use strict\";\n{\n");
	for (const char *line = modules, *end; *line; line = end) {
		end = strchrnul(line, '\n');
		end += *end == '\n';
		if (strncmp(line, "export ", strlen("export ")) == 0)
			line += strlen("export ");
		if (strncmp(line, "import ", strlen("import ")) != 0)
			writer_bytes(out, line, (size_t)(end - line));
	}
	writer_text(out, "}\n");
}
