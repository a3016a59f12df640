/* SPDX-License-Identifier: MIT */
/* diff-strings WORD: the standard library's inlined code branches on the word's length, and ours only on its start. */
#include <cstdio>
#include <string>
#include <vector>

int main(int, char **argv)
{
	std::string word = argv[1];
	std::vector<char> letters(word.begin(), word.end());
	word += "!";
	if (letters[0] == '-') /* decides option */
		std::puts("an option");
	std::puts(word.c_str());
	return 0;
}
