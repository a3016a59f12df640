-- Sorts, builds trees, matches text, multiplies matrices and switches coroutines, and prints a checksum of each.
-- usage: lua mixed.lua ROUNDS SEED
local rounds, state = tonumber(arg[1]), tonumber(arg[2])

local function random(limit)
	state = (state * 1103515245 + 12345) % 2147483648
	return state // 65536 % limit + 1
end

local function sort()
	local rows = {}
	for i = 1, 4000 do rows[i] = { key = random(30000), name = "row" .. i } end
	table.sort(rows, function(a, b) return a.key < b.key or (a.key == b.key and a.name < b.name) end)
	return rows[1000].key + #rows[2000].name
end

local Tree = {}
Tree.__index = Tree
function Tree.new(depth)
	return setmetatable(depth == 0 and {} or { left = Tree.new(depth - 1), right = Tree.new(random(depth) - 1) }, Tree)
end
function Tree:size() return self.left and 1 + self.left:size() + self.right:size() or 1 end

local function trees()
	local total = 0
	for _ = 1, 20 do total = total + Tree.new(16):size() end
	return total
end

local function text()
	local words, counts, distinct = {}, {}, 0
	for i = 1, 4000 do words[i] = string.format("%s%x", string.char(96 + random(26)):rep(random(4)), random(200)) end
	local page = table.concat(words, " ")
	for word in page:gmatch("%a+%d*") do
		distinct = distinct + (counts[word] and 0 or 1)
		counts[word] = (counts[word] or 0) + 1
	end
	return distinct + #page:gsub("(%a)(%d)", "%2-%1"):upper()
end

local function matrices()
	local size, a, sum = 40, {}, 0
	for i = 1, size do
		a[i] = {}
		for j = 1, size do a[i][j] = random(100) / 8 end
	end
	for i = 1, size do
		for j = 1, size do
			for k = 1, size do sum = sum + a[i][k] * a[k][j] end
		end
	end
	return math.floor(sum)
end

local function coroutines()
	local total = 0
	for value in coroutine.wrap(function() for _ = 1, 5000 do coroutine.yield(random(100)) end end) do
		total = total + (pcall(assert, value % 16 ~= 0) and value or 0)
	end
	return total
end

for _, part in ipairs({ sort, trees, text, matrices, coroutines }) do
	local sum = 0
	for _ = 1, rounds do sum = sum + part() end
	print(sum)
end
